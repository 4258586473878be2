"""Looking for arguments at which two specs differ. Finding none proves nothing."""
