"""Encodes one Python dict at a time, with the rules of a batch but without its fixed cost."""
