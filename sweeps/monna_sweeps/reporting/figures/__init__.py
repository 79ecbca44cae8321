"""The figures of a report. No other package imports matplotlib.

A figure is made in three steps. A plan, such as a `Chart` or a `Heatmap`, holds what it shows. Its module draws that
as a `Drawing`. `drawing.saved` turns that into a `Picture`, which holds the files. `gallery` lists all of them.
"""
