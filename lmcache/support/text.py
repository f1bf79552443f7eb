"""Other people's text, made safe to show."""


def printable(text: str) -> str:
    """`text` on one line, with nothing in it that a terminal would act on."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
