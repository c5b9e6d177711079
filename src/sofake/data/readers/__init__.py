"""A reader for each form in which a dataset comes. `dispatch.py` chooses among them."""
