"""Reports, as dicts in our format, written as operators' systems write them."""

from datetime import UTC, datetime

import orjson

SMR = {
    "nokia": "LteScRSRP LteScRSRQ LteScEarfcn LteScPci LteNcRSRP LteNcRSRQ LteNcEarfcn LteNcPci GsmNcellBcch",
    "huawei": "LteScRSRP LteNcRSRP LteScRSRQ LteNcRSRQ LteScEarfcn LteScPci LteNcEarfcn LteNcPci LteScTadv",
    "zte": "LteScEarfcn LteScPci LteScRSRP LteScRSRQ LteScTadv LteNcEarfcn LteNcPci LteNcRSRP LteNcRSRQ",
}


def as_dicts(batch):
    names = [batch.names[cell] for cell in batch.cell]
    levels = batch.rsrp_dbm.tolist()
    rows = zip(batch.ts.tolist(), batch.phone.tolist(), batch.serving, batch.start[:-1], batch.start[1:], strict=True)
    return [
        {"ts": round(ts, 3), "ue": f"ue-{phone}", "serving": batch.names[serving]}
        | {"rsrp": dict(zip(names[first:end], levels[first:end], strict=True))}
        for ts, phone, serving, first, end in rows
    ]


def iso(ts):
    """With no zone. A time that is text already stays as it is."""
    if isinstance(ts, str):
        return ts
    return datetime.fromtimestamp(ts, UTC).isoformat(timespec="milliseconds").removesuffix("+00:00")


def json_lines(messages):
    return b"".join(orjson.dumps(message) + b"\n" for message in messages)


def long_csv(reports):
    rows = (f"{r['ts']},{r['ue']},{r['serving']},{cell},{dbm}\n" for r in reports for cell, dbm in r["rsrp"].items())
    return ("ts,ue,serving,cell,rsrp\n" + "".join(rows)).encode()


def european_csv(reports):
    rows = (
        f"{when};{r['ue']};{r['serving']};{cell};{str(dbm).replace('.', ',')}\r\n"
        for r in reports
        for when in [iso(r["ts"]).replace(".", ",")]
        for cell, dbm in r["rsrp"].items()
    )
    return ("TS;UE;SERVING;CELL;RSRP\r\n" + "".join(rows)).encode("utf-8-sig")


def wide_csv(reports, neighbours=8):
    lines = ["ts,ue,serving,serving_rsrp," + ",".join(f"n{n}_cell,n{n}_rsrp" for n in range(1, neighbours + 1))]
    for r in reports:
        others = [f"{cell},{dbm}" for cell, dbm in r["rsrp"].items() if cell != r["serving"]]
        own = f"{r['ts']},{r['ue']},{r['serving']},{r['rsrp'].get(r['serving'], '')}"
        lines.append(",".join([own, *others, *[","] * (neighbours - len(others))]))
    return "\n".join(lines).encode() + b"\n"


def oran(report):
    others = [(cell, dbm) for cell, dbm in report["rsrp"].items() if cell != report["serving"]]
    entry = {
        "ue-id": report["ue"],
        "nrCellIdentity": report["serving"],
        "servingCellRfReport": {"rsrp": report["rsrp"].get(report["serving"]), "rsrq": -10.8},
        "neighbourCellList": [{"nbCellIdentity": cell, "nbCellRfReport": {"rsrp": dbm}} for cell, dbm in others],
    }
    return {"ueMeasReport": {"du-id": 1, "measTimeStampRf": iso(report["ts"]), "ueMeasReportList": [entry]}}


def mro(reports, vendor="nokia", enb=87301):
    """Cells must be named `<earfcn>-<pci>`. A second block holds other measurements, as in real files."""
    columns = SMR[vendor].split()
    objects = "".join(_mro_object(report, columns, vendor, enb) for report in reports)
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n<bulkPmMrDataFile>\n<fileHeader fileFormatVersion="V1.0"/>\n'
        f'<eNB {"MR.eNBId" if vendor == "zte" else "id"}="{enb}">\n<measurement>\n'
        f"<smr>{' '.join(f'MR.{name}' for name in columns)}</smr>\n{objects}</measurement>\n<measurement>\n"
        '<smr>MR.LteScRIP</smr>\n<object id="1:38400:2" TimeStamp="2017-02-05T00:00:52.924"><v>100</v></object>\n'
        "</measurement>\n</eNB>\n</bulkPmMrDataFile>\n"
    ).encode()


def _mro_object(report, columns, vendor, enb):
    def fields(role, cell):
        earfcn, pci = cell.split("-")
        index = min(max(round(report["rsrp"][cell]) + 141, 0), 97) if cell in report["rsrp"] else "NIL"
        return {f"Lte{role}Earfcn": earfcn, f"Lte{role}Pci": pci, f"Lte{role}RSRP": index}

    own = fields("Sc", report["serving"])
    rows = [own | fields("Nc", cell) for cell in report["rsrp"] if cell != report["serving"]] or [own]
    lines = "".join(f"<v>{' '.join(str(row.get(name, 'NIL')) for name in columns)} </v>\n" for row in rows)
    cell = int(own["LteScPci"]) % 256
    prefix = "MR." * (vendor == "zte")
    name = f'MR.objectId="{cell}"' if vendor == "zte" else f'id="{enb * 256 + cell}"'
    return (
        f'<object {name} {prefix}MmeUeS1apId="{report["ue"]}" {prefix}MmeGroupId="258" {prefix}MmeCode="126" '
        f'{prefix}TimeStamp="{iso(report["ts"])}">\n{lines}</object>\n'
    )
