"""`make dashboards`: write each dashboard's JSON, to json/ or to the directory given."""

import json
import sys
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from definitions import cost, overview, pipeline, quality, runs, tools

if __name__ == "__main__":
    directory = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("json")
    for module in (overview, cost, tools, runs, quality, pipeline):
        dashboard = module.build().build()
        # Links between panels, and Grafana's editor, go by these.
        for number, panel in enumerate(dashboard.panels or (), 1):
            panel.id_val = number
        text = json.dumps(dashboard, cls=JSONEncoder, indent=2, sort_keys=True)
        (directory / f"{dashboard.uid}.json").write_text(f"{text}\n", encoding="utf-8")
