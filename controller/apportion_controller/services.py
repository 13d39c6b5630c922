"""What all of the operator's loops share."""

from dataclasses import dataclass

from apportion_controller.cache import Cache
from apportion_controller.kube import Kube
from apportion_controller.notices import Notices
from apportion_controller.reporter import Reporter
from apportion_controller.store.log import Store
from apportion_controller.telemetry import Telemetry


@dataclass(frozen=True)
class Services:
    kube: Kube
    cache: Cache
    reporter: Reporter
    notices: Notices
    store: Store
    telemetry: Telemetry
