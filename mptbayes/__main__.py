"""`python -m mptbayes`."""

from mptbayes.cli.main import main

if __name__ == "__main__":
    main()
