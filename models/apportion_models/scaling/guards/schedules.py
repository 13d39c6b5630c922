def with_schedules(apps, pool, now):
    return apps
