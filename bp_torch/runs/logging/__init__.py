"""The output of a run or a study: console messages, TensorBoard events, figures and result files."""
