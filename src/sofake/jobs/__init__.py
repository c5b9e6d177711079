"""The public functions, one for each command. `sofake` exports them."""
