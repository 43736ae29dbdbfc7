"""A DICOM node that segments the lung lobes in chest CT and reports their volumes."""

__version__ = "0.1.0"
