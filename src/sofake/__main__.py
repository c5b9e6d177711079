"""`python -m sofake`, which is also how `accelerate launch -m sofake` starts it."""

from sofake.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
