"""`mptbayes app`: an editor of a plan, in the browser."""
