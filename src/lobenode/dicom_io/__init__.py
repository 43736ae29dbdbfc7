"""DICOM in and out. Knows no database and no anatomy."""
