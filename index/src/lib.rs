//! Keeps the stitcher's results up to date on disk.
