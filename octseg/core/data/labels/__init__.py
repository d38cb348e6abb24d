"""Labels: mask and annotation readers, class discovery, layer order and detection of unlabeled B-scans."""
