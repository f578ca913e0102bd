"""From formats, multipliers and accumulators to a front of accuracy against energy and size.

The command line is `python -m anymul.study`.
"""

try:
    from anymul.study._mappings import read_datapaths, read_mappings
    from anymul.study._points import Point
    from anymul.study._scores import Score
    from anymul.study._study import Study
except ModuleNotFoundError as error:
    error.add_note("Studies need anymul's extra named study: pip install '.[study]'")
    raise

__all__ = ["Point", "Score", "Study", "read_datapaths", "read_mappings"]
