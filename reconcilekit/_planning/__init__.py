"""Everything that decides without a cluster: no network and no clock."""
