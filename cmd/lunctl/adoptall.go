package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/lund-storage/lund/daemon/blocktree"
	"github.com/lund-storage/lund/daemon/doctor"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/dbus/client"
)

// adoption is a run of adopt --all.
type adoption struct {
	*app
	options client.AdoptOptions
	tree    blocktree.Tree

	volumes []doctor.BootVolume // those that it has made, or would make
	left    []client.Adoptable  // the disks that stay open-iscsi's
	failed  int
}

func (a *app) adoptAll(ctx context.Context, options client.AdoptOptions) error {
	disks, err := a.lund.Adoptable(ctx, client.LeakOptions{Timeout: options.Timeout})
	if err != nil {
		return err
	}
	tree, err := blocktree.Read(ctx, a.machine().Run)
	if err != nil {
		return failure(client.Failed, "%v", err)
	}
	run := &adoption{app: a, options: options, tree: tree}
	result := adoptionJSON{Disks: []adoptedJSON{}}
	for _, disk := range disks {
		row := adoptedJSON{Name: disk.Name, Target: disk.Target, LUN: disk.LUN, WWID: disk.WWID, Result: run.adopt(ctx, disk)}
		result.Disks = append(result.Disks, row)
		if !a.json {
			err = cmp.Or(err, a.print(fmt.Sprintf("%s: LUN %d of %s\n", clean(row.Name), row.LUN, clean(row.Target))+wrap("  ", row.Result, a.width)))
		}
	}
	result.Changed, result.Tasks = len(run.volumes) > 0, run.remainingWork(ctx, disks)
	err = cmp.Or(err, run.printEnd(result))
	if err == nil && run.failed > 0 {
		return failure(client.Failed, "%d of the disks in use cannot be adopted", run.failed)
	}
	return err
}

type adoptionJSON struct {
	Changed bool          `json:"changed"`
	Disks   []adoptedJSON `json:"disks"`
	Tasks   []string      `json:"tasks"`
}

type adoptedJSON struct {
	Name   string `json:"name"`
	Target string `json:"target"`
	LUN    uint64 `json:"lun"`
	WWID   string `json:"wwid"`
	Result string `json:"result"`
}

func (run *adoption) printEnd(result adoptionJSON) error {
	count := listed(len(result.Disks), "disk")
	switch {
	case run.json:
		return run.printJSON(result)
	case len(result.Tasks) == 0:
		return run.print(count + "Nothing is left for you to do.\n")
	}
	return run.print(count + "\nBefore the next boot:\n" + strings.Join(result.Tasks, ""))
}

// adopt deals with one disk, and says how.
func (run *adoption) adopt(ctx context.Context, disk client.Adoptable) string {
	leave := func(why string) string {
		run.left = append(run.left, disk)
		return "is left alone: " + why
	}
	stack, _ := run.tree.StackOf(disk.Device)
	switch {
	case disk.IsVolume && !run.isPersistent(ctx, disk.Name):
		return leave("it is a volume, but will not come back at boot without lunctl update --persistent")
	case disk.IsVolume:
		return "is a volume already"
	case stack.SystemMount() != "":
		return leave("the host needs " + stack.SystemMount() + " before lund can start")
	case !disk.InUse:
		return leave("nothing uses it; lunctl adopt NAME " + disk.Device + " takes it all the same")
	case disk.Refusal != "":
		run.failed++
		return leave(disk.Refusal)
	}
	verb := "would become"
	if !run.dryRun {
		_, err := run.lund.Adopt(ctx, disk.Name, disk.WWID, run.options)
		if err != nil {
			run.failed++
			return leave(err.Error())
		}
		verb = "is now"
	}
	run.volumes = append(run.volumes, doctor.BootVolume{Name: disk.Name, Device: disk.Device, Persistent: run.options.Persistent, ActivateLVM: disk.ActivateLVM})
	done := fmt.Sprintf("%s /dev/lund/%s", verb, volume.FileName(disk.Name))
	if disk.ActivateLVM {
		done += ", with --activate-lvm"
	}
	return done
}

// isPersistent is false for a volume that cannot be read, so that its login is kept.
func (run *adoption) isPersistent(ctx context.Context, name string) bool {
	v, err := run.lund.Volume(ctx, name)
	return err == nil && v.Persistent
}

// remainingWork lists the changes to the administrator's own files, which lund never makes.
func (run *adoption) remainingWork(ctx context.Context, disks []client.Adoptable) []string {
	var tasks []string
	for _, f := range doctor.BootProblems(ctx, run.machine(), run.volumes) {
		tasks = append(tasks, wrapUnder("- ", "  ", f.Detail+": "+f.Advice+".", run.width))
	}
	for _, disk := range disks {
		isLeft := slices.ContainsFunc(run.left, func(left client.Adoptable) bool { return left.Name == disk.Name })
		if isLeft || !run.options.Persistent {
			continue
		}
		for _, target := range disk.BootTargets {
			tasks = append(tasks, run.startupTask(target))
		}
	}
	return append([]string{}, volume.Unique(tasks)...)
}

func (run *adoption) startupTask(target string) string {
	isTarget := func(other string) bool { return volume.SameTarget(other, target) }
	i := slices.IndexFunc(run.left, func(d client.Adoptable) bool { return slices.ContainsFunc(d.BootTargets, isTarget) })
	if i >= 0 {
		return wrapUnder("- ", "  ", fmt.Sprintf("Leave node.startup of %s as it is, or %s would not come back. lund borrows the sessions.",
			target, run.left[i].Name), run.width)
	}
	if !sysfs.PlainWord(target) {
		target = "'" + strings.ReplaceAll(target, "'", `'\''`) + "'"
	}
	return "- Leave the login to lund:\n" +
		"    iscsiadm -m node -T " + clean(target) + " -o update \\\n" +
		"      -n node.startup -v manual -n 'node.conn[0].startup' -v manual\n"
}
