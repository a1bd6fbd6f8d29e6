"""The public face: wires the parts below together."""
