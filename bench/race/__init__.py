"""Builds the peers, runs the measurements and reports them."""
