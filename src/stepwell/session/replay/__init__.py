"""Going through a path again: to verify it, on new data, or after an edit. All three are `cells.rerun.Rerun`."""
