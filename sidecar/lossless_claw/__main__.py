from lossless_claw.cli.app import main

main()
