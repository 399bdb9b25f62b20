from lossless_claw.rpc.server import main

main()
