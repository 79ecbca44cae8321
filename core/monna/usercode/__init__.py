"""Reading the user's code and files, so that a trial's id covers them. Nothing here knows what a component is.

Code comes in two forms. A *plug-in* is a file, and counts by its text: `source`, `mentions`, `own_modules` and
`libraries` read it without running it, and `importer` runs exactly those texts. A *script* or notebook has no text to
go by, so its functions count as live values: `fingerprint`, with `bytecode` and `generators`, hashes them, and
`pickling` and `script_state` carry them to a worker. `values` and `files` do the same for options and their files.
`assignments` and `confinement` refuse what an id would miss.
"""
