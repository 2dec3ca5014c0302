"""What runs the stages of an analysis: the frame store, the pixel subset, the blocks and the pipeline."""
