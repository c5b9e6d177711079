"""The sources of evidence that look at pixels, and the contract that every source keeps."""
