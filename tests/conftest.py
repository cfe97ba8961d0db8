from hypothesis import HealthCheck, settings

# The first example may have to wait for a kernel to compile.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")
