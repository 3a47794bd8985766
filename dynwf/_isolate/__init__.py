"""What runs inside an isolate, around the tenant's code. The service trusts none of it."""
