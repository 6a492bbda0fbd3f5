"""Reading X and y as people hold them: frames, ids, times and targets."""
