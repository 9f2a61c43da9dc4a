"""The adaptive model beside its peers, and the studies of what only it can do."""
