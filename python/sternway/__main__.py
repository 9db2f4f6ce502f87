"""`python -m sternway` is the `sternway` command."""

from sternway._cli import run

if __name__ == "__main__":
    run()
