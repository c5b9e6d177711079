"""Images, masks and boxes: opening them, placing them on each other, and degrading them."""
