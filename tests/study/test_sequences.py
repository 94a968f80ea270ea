"""Random sequences of runs, edits and kills, after which no edit is lost and the table is right."""

import itertools
import shutil
from collections import Counter
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

from napari_ihmrf import load_volume, segment_study
from napari_ihmrf.errors import ReplacedEditsWarning
from napari_ihmrf.io import writing
from napari_ihmrf.phantoms import make_phantom
from napari_ihmrf.results.edits import save_labels
from napari_ihmrf.results.saved import SavedResult
from napari_ihmrf.study.cluster import Cluster

SUBJECTS = ["a", "b", "c"]


class Killed(BaseException):
    pass


@contextmanager
def killed_after(n_changes):
    """As SIGKILL: after so many changes to the disk there is no other, not even to tidy up."""
    count = itertools.count()

    def mortal(function):
        def call(*arguments, **keywords):
            if next(count) >= n_changes:
                raise Killed
            return function(*arguments, **keywords)

        return call

    changes = (Path, "replace"), (Path, "unlink"), (shutil, "rmtree"), (writing, "_write_durably")
    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        for owner, name in changes:
            patch.setattr(owner, name, mortal(getattr(owner, name)))
        yield


class Session:
    """A user's actions on a study, and what must be true after them."""

    def __init__(self, root, random, edit, read_table):
        self.scans, self.out = root / "in", root / "out"
        self.random, self.edit, self.read_table = random, edit, read_table
        self.edits = {}

    def labels(self, subject):
        return self.out / f"sub-{subject}/anat/sub-{subject}_dseg.nii.gz"

    def finished(self):
        return [subject for subject in SUBJECTS if self.labels(subject).exists()]

    def choose(self, *options):
        return options[self.random.integers(len(options))]

    def run(self, **keywords):
        extras, count = self.choose([], [], ["fractions"]), self.choose(2, 3)
        result = segment_study(
            self.scans, self.out, extras=extras, n_segments=count, threads=1, **keywords
        )
        assert not result.failures
        self.check_table()

    def run_a_subset(self):
        self.run(subjects=self.choose(*SUBJECTS))

    def overwrite_one(self):
        edited = self.edits.pop(subject := self.choose(*SUBJECTS), None)
        with pytest.warns(ReplacedEditsWarning) if edited else nullcontext():
            self.run(subjects=subject, overwrite=True)
        assert edited in [None, *map(Path.read_bytes, self.out.glob("replaced_edits/*/*.nii.gz"))]

    def kill_a_run(self):
        with killed_after(self.random.integers(70)):
            self.run()

    def edit_elsewhere(self):
        if self.finished():
            subject = self.choose(*self.finished())
            self.edits[subject] = self.edit(self.labels(subject), self.paint)

    def edit_in_the_dock(self):
        if self.finished():
            path = self.labels(subject := self.choose(*self.finished()))
            volume, before = load_volume(path), path.read_bytes()
            self.paint(labels := volume.data.copy())
            with killed_after(self.choose(100, self.random.integers(14))):
                save_labels(path, replace(volume, data=labels))
            if path.read_bytes() != before:
                self.edits[subject] = path.read_bytes()

    def lose_a_record(self):
        subject = self.choose(*SUBJECTS)
        self.labels(subject).with_name(f".sub-{subject}_record.json").unlink(missing_ok=True)

    def paint(self, labels):
        voxels = self.random.choice(np.flatnonzero(labels), 40, replace=False)
        np.put(labels, voxels, self.choose(0, 1, 2, 5))

    def check_edits(self):
        assert {subject: self.labels(subject).read_bytes() for subject in self.edits} == self.edits

    def check_table(self):
        rows = self.read_table(self.out)
        assert [row["subject"] for row in rows] == self.finished()
        assert not list(self.out.rglob(".ihmrf-*"))
        for row in rows:
            path = self.labels(row["subject"])
            labels, saved = np.asarray(nib.load(path).dataobj), SavedResult.of_labels(path)
            counts = Counter(labels[labels > 0].tolist())
            assert row["edited"] == ("yes" if row["subject"] in self.edits else "no")
            assert float(row["total_ml"]) == pytest.approx(counts.total() / 1000, rel=1e-4)
            assert int(row["n_segments"]) == len(saved.table)
            assert {r.label: r.voxels for r in saved.table if r.voxels} == counts
            assert sorted(saved.files) == sorted(file.name for file in path.parent.glob("sub-*"))
            for segment in saved.table:
                in_study = row.get(f"segment_{segment.label}_ml", "n/a")
                if in_study != "n/a" and len({each["n_segments"] for each in rows}) == 1:
                    assert float(in_study) == pytest.approx(segment.volume_ml, rel=1e-6)


@pytest.mark.parametrize("seed", range(12))
def test_no_edit_is_lost_and_the_table_agrees_with_the_labels(
    seed, write, edit, read_table, tmp_path, monkeypatch
):
    # In this thread, so that a kill falls at the same step each time. Real kills are in
    # test_cluster.py.
    monkeypatch.setattr(Cluster, "map", lambda _, work, items: ((i, work(i)) for i in items))
    for number, subject in enumerate(SUBJECTS):
        write(tmp_path / f"in/{subject}.nii", make_phantom((16, 18, 14), seed=number).image)
    session = Session(tmp_path, np.random.default_rng(seed), edit, read_table)
    actions = [
        session.run,
        *[session.run_a_subset] * 2,
        *[session.kill_a_run] * 4,
        session.edit_elsewhere,
        session.edit_in_the_dock,
        session.lose_a_record,
        session.overwrite_one,
    ]
    for action in [*(session.choose(*actions) for _ in range(20)), session.run]:
        action()
        session.check_edits()
    assert session.finished() == SUBJECTS
