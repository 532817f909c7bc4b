"""Kubernetes objects as plain values, with no server.

`manifests` loads files through `documents` and `yaml_scalars`. `reading` takes a caller's objects, `models`
knows other libraries' classes, and `plain` copies them, within `limits`. `identity`, `paths` and `selectors` name
objects and fields. `text` makes others' text safe to show, and `hiding` takes out the values of Secrets, with
what `passwords` knows of URLs and configuration files.
Old pickles name `errors`, `identity` and `frozen`, so those keep their names.
"""
