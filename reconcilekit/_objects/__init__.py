"""Identity, frozen values, quantities, and reading objects within limits."""
