"""CT volume in, label map out. Knows no DICOM."""
