"""Tables that describe the segments of any model."""
