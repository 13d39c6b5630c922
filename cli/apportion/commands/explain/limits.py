"""What each limit meant for the app, for someone who has not read the manual."""

from apportion_models.scaling.decision import Limit

LIMITS_IN_WORDS: dict[str, str] = {
    Limit.MIN_REPLICAS: "Fewer replicas would have done, but spec.minReplicas allowed no fewer.",
    Limit.MAX_REPLICAS: "More replicas were worth their price, but spec.maxReplicas allowed no more.",
    Limit.SCHEDULE: "One of spec.schedules set the fewest or the most replicas.",
    Limit.POOL_CAPACITY: "The pool was full. The rest of it was worth more to other work, or could not be moved.",
    Limit.TENANT_CAP: "The namespace had reached the maxResources that the pool allows it.",
    Limit.RESOURCE_QUOTA: "A ResourceQuota of the namespace allowed no more pods.",
    Limit.SCALE_UP_BEHAVIOR: "The app was growing as fast as behavior.scaleUp, or its default, allows.",
    Limit.SCALE_DOWN_BEHAVIOR: "behavior.scaleDown did not yet let the spare replicas go.",
    Limit.COLLAPSE_GUARD: "Traffic had suddenly gone, and collapseGuard kept replicas for its return.",
    Limit.REPLICAS_DO_NOT_HELP: "The app was late, but more replicas did not help. Look for a slow dependency.",
    Limit.SETTLING: "The operator was waiting for a whole window of complete metrics before removing replicas.",
    Limit.AWAITING_RELEASE: "The app had won more room, but other pods had not yet released it.",
    Limit.SUSPENDED: "The pool's spec.suspend was true, so nothing was scaled.",
    Limit.PAUSED: "An annotation had paused the app, so it was not scaled.",
    Limit.PINNED: "An annotation had pinned the app to a count.",
    Limit.PODS_REFUSED: "The workload could not create pods, so it was not grown further.",
    Limit.PODS_STUCK: "Some of its pods got no node or did not turn Ready, so no other app gave way to more.",
    Limit.NO_NODE_FITS: "No single node had room for another pod, and clearing one was not worth it.",
}
