"""The steps for each kind of layer, given views of its operands and of its result."""
