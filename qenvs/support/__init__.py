"""What has nothing to do with physics: limits, hints, files and progress bars."""
