"""Make the checkout's Python environment, or bring it up to date, and print the path of its interpreter.

usage: python3 scripts/environment.py [--dev] [--fallback FOLDER]

The bridge runs this at every start. It needs only the standard library, and an old Python must get as far as the
version check.
"""

import argparse
import os
import sys

CHECKOUT = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
TOO_OLD = 3  # the exit code that has the bridge try the next Python


def interpreter(folder: str) -> str:
    return os.path.join(folder, *(("Scripts", "python.exe") if os.name == "nt" else ("bin", "python")))


def read(*path: str) -> str:
    if not os.path.exists(os.path.join(*path)):
        return ""
    with open(os.path.join(*path), encoding="utf-8") as file:
        return file.read()


def is_current(folder: str, lock: str) -> bool:
    """An environment that someone else made has no stamp, and is used as it is."""
    stamp = read(folder, lock)
    theirs = not stamp and lock == "requirements.lock"
    return os.path.exists(interpreter(folder)) and (theirs or stamp == CHECKOUT + "\n" + read(CHECKOUT, lock))


def install(folder: str, locks: "list[str]") -> None:
    import sqlite3
    import subprocess

    def stamp(lock: str, text: str) -> None:
        with open(os.path.join(folder, lock), "w", encoding="utf-8") as file:
            file.write(text)

    os.makedirs(folder, exist_ok=True)
    guard = sqlite3.connect(os.path.join(folder, "installing"), timeout=3600)
    guard.execute("BEGIN EXCLUSIVE")  # a lock that every platform has, and that ends with its process
    if is_current(folder, locks[-1]) and is_current(folder, locks[0]):
        return
    stamp(locks[0], "unfinished")
    pip = [interpreter(folder), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    steps = [
        ([sys.executable, "-m", "venv", folder], "On Debian and Ubuntu, install python3-venv."),
        ([*pip, "-r", os.path.join(CHECKOUT, locks[-1])], "Run scripts/lcm from a shell where pip works."),
        ([*pip, "--no-deps", "-e", CHECKOUT], "Run scripts/lcm from a shell where pip works."),
    ]
    for command, fix in steps:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        if done.returncode:
            why = " ".join(done.stdout.decode(errors="replace").strip().splitlines()[-1:])
            sys.exit(f"Could not make the Python environment in {folder} ({why}). {fix}")
    for lock in locks:
        stamp(lock, CHECKOUT + "\n" + read(CHECKOUT, lock))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dev", action="store_true", help="with what the tests need")
    parser.add_argument("--fallback", help="where the environment goes if the checkout is read-only")
    options = parser.parse_args()
    if sys.hexversion < 0x030B0000:
        print("lossless-claw needs Python 3.11 or newer, and this is " + sys.version.split()[0], file=sys.stderr)
        sys.exit(TOO_OLD)
    locks = ["requirements.lock", "requirements-dev.lock"][: 1 + options.dev]
    folder = os.path.join(CHECKOUT, ".venv")
    writable = os.access(folder if os.path.exists(folder) else CHECKOUT, os.W_OK)
    if options.fallback and not writable and not is_current(folder, locks[0]):
        folder = options.fallback
    if not all(is_current(folder, lock) for lock in locks):
        print(f"Installing into {folder}; this takes a minute or two.", file=sys.stderr, flush=True)
        install(folder, locks)
    sys.stdout.buffer.write(os.fsencode(interpreter(folder)) + b"\n")


if __name__ == "__main__":
    main()
