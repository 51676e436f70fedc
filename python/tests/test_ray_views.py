"""Views follow a recluster on Ray."""

from rowremap import Resources, recluster
from tables import MEMORY, SPILLED
from views import View


def test_workers_hand_their_state_on_through_the_bucket(s3, path):
    url = s3.upload(path)
    flags = [f"--storage-option={name}={value}" for name, value in s3.options.items()]
    targets = [f"{url}/_remap/views/first.lance", f"{url}.second"]
    view = View(url, "cat", "count(*),sum(id),avg(num),max(text)", targets=targets, options=s3.options, flags=flags)
    view.create()
    view.open(url).delete("id % 100 = 3")
    report = recluster(url, **SPILLED, storage_options=s3.options, resources=Resources(memory=MEMORY))
    assert report.status == "committed"
    view.check()
    view.check_targets()
