"""Version 1 named a value of MongoDB's Extended JSON with its wrapper, so `price` was `price.$numberDecimal`."""

import re

from streamreg.storage.migrations.renaming import Tree, rename_features

_WRAPPER = r"\.\$(?:numberInt|numberLong|numberDouble|numberDecimal|oid|uuid|symbol|date(?=\.hour|\.weekday|=))"
_AT_END_OF_NAME = re.compile(rf"(?<!\.\$date){_WRAPPER}(?![\w$])")
"""A date in milliseconds was a number, so its weight means nothing for the hour and weekday that it now gives."""


def drop_json_wrappers(tree: Tree) -> None:
    encoder, options = tree["model"]["encoder"], tree["model"]["features"]
    columns = encoder["columns"]["names"]
    if b".$" not in encoder["vocabulary"]["name_data"].tobytes() and not any(".$" in name for name in columns):
        return
    named = [name for value in options.values() for name in (value if isinstance(value, list) else [value])]
    spelled_out = [side for name in named if isinstance(name, str) for side in name.split(":") if ".$" in side]
    # A column that came both bare and wrapped has two weights, and the bare one goes on.
    bare = {*columns, *(options[role] for role in ("target", "id", "time", "weight", "by"))}
    twins = [name for name in columns if name != (own := _AT_END_OF_NAME.sub("", name)) and own in bare]
    kept = tuple(re.sub(r"\.(hour|weekday)$", "", name.strip().casefold()) for name in (*spelled_out, *twins))

    def renamed(name: str) -> str:
        return _AT_END_OF_NAME.sub(lambda end: end[0] * name[: end.end()].casefold().endswith(kept), name)

    rename_features(encoder, renamed, renamed)
