from apportion_models.kinds.batch.kind import BatchKind


class DemandKind(BatchKind):
    name = "Demand"

    def claims(self, spec, objectives):
        return spec.metrics is not None and spec.metrics.demand is not None
