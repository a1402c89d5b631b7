package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/spf13/cobra"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/dbus/client"
)

// together is how many volumes a command works on at once. The bus limits the calls that one client may have under way.
const together = 32

// selection is the volumes that a command is for: the named ones, those with some labels, or all.
type selection struct {
	names  []string
	labels map[string]string
	all    bool
}

// selectionFlags gives a command --label and --all, and has it take any number of names.
func selectionFlags(cmd *cobra.Command) *selection {
	s := new(selection)
	if cmd.Flags().Lookup("label") == nil {
		var texts []string
		cmd.Flags().Var(flagValue{"KEY=VALUE", func(text string) (err error) {
			if text == "" { // an unset shell variable must not choose every volume
				return errors.New("it is empty")
			}
			texts = append(texts, text)
			s.labels, err = repeated{texts: texts}.Labels()
			return err
		}}, "label", "the volumes with this label; repeatable")
	}
	cmd.Flags().BoolVar(&s.all, "all", false, "every volume")
	cmd.Args = func(_ *cobra.Command, args []string) error {
		s.names = volume.Unique(args)
		hasNames, hasLabels := len(args) > 0, len(s.labels) > 0
		if (hasNames && hasLabels) || (s.all && (hasNames || hasLabels)) {
			return errors.New("give names, --label or --all, but only one of them")
		}
		return nil
	}
	return s
}

func (s *selection) isEmpty() bool { return len(s.names) == 0 && len(s.labels) == 0 && !s.all }

// require is for the commands that do nothing to every volume unless they are told to.
func (s *selection) require(cmd *cobra.Command) error {
	if s.isEmpty() {
		return fmt.Errorf("%s takes a volume's name, several names, --label or --all", cmd.Name())
	}
	return nil
}

// includes is true of every volume for an empty selection.
func (s *selection) includes(v client.Volume) bool {
	for key, value := range s.labels {
		has, found := v.Labels[key]
		if !found || has != value {
			return false
		}
	}
	return len(s.names) == 0 || slices.Contains(s.names, v.Name)
}

// readSelected returns the named volumes in the order given, or else those that match.
func (a *app) readSelected(ctx context.Context, s *selection, mayStart bool) ([]client.Volume, error) {
	volumes, err := a.readVolumes(ctx, s.names, mayStart)
	return slices.DeleteFunc(volumes, func(v client.Volume) bool { return len(s.names) == 0 && !s.includes(v) }), err
}

// report is what a command has done for one volume.
type report struct {
	Name string `json:"name"`
	*outcome
	Size    *uint64    `json:"size,omitempty"`
	Trimmed *uint64    `json:"trimmed,omitempty"`
	Skipped string     `json:"skipped,omitempty"` // why
	Error   *errorJSON `json:"error,omitempty"`

	done string // for a person, beside the name
	err  error
}

// batch is a command's work on each volume of a selection.
type batch struct {
	work func(ctx context.Context, r *report) error
	// needsAttached has --label and --all skip the volumes that are not attached, or for which the work is Unsupported.
	needsAttached bool
	// oneAtATime is for work that lund does not do side by side.
	oneAtATime bool
	// mayDepend says that the work on one volume can be Busy until that on another is done.
	mayDepend bool
	// alone returns what is printed for a single name. Without it, nothing is.
	alone func(report) string
}

// each runs a batch, and reports on every volume.
func (a *app) each(ctx context.Context, s *selection, b batch) error {
	reports, err := a.reportsFor(ctx, s, b)
	if err != nil {
		return err
	}
	pending := slices.DeleteFunc(slices.Clone(reports), func(r *report) bool { return r.Skipped != "" })
	for len(pending) > 0 {
		b.run(ctx, pending)
		tried, someSucceeded := len(pending), slices.ContainsFunc(pending, func(r *report) bool { return r.err == nil })
		pending = slices.DeleteFunc(pending, func(r *report) bool { return client.KindOf(r.err) != client.Busy })
		if !b.mayDepend || !someSucceeded || a.dryRun || len(pending) == tried {
			break
		}
	}
	if len(s.names) == 1 {
		return a.printAlone(*reports[0], b)
	}
	for _, r := range reports {
		if b.needsAttached && len(s.names) == 0 && client.KindOf(r.err) == client.Unsupported {
			r.Skipped, r.outcome, r.err = a.errorJSON(r.err).Message, nil, nil
		}
	}
	return a.printReports(reports)
}

func (a *app) reportsFor(ctx context.Context, s *selection, b batch) ([]*report, error) {
	reports := []*report{}
	for _, name := range s.names {
		reports = append(reports, &report{Name: name})
	}
	if len(reports) > 0 {
		return reports, nil
	}
	volumes, err := a.readSelected(ctx, s, true)
	for _, v := range volumes {
		r := &report{Name: v.Name}
		if b.needsAttached && v.State != client.StateAttached {
			r.Skipped = "it is " + string(v.State)
		}
		reports = append(reports, r)
	}
	return reports, err
}

func (b batch) run(ctx context.Context, reports []*report) {
	slots := make(chan struct{}, together)
	if b.oneAtATime {
		slots = make(chan struct{}, 1)
	}
	var group sync.WaitGroup
	for _, r := range reports {
		slots <- struct{}{}
		group.Go(func() {
			defer func() { <-slots }()
			r.err = b.work(ctx, r)
		})
	}
	group.Wait()
}

// change is the work of a batch that makes one call for each volume.
func (a *app) change(r *report, done string, call func(*client.Client) error) error {
	result, err := a.apply(call)
	r.outcome, r.done = &result, done
	return err
}

func (a *app) printAlone(r report, b batch) error {
	switch {
	case r.err != nil:
		return r.err
	case a.json:
		return a.printJSON(r)
	case a.dryRun:
		return a.print(a.formatPreview("", *r.outcome))
	case b.alone != nil:
		return a.print(b.alone(r))
	}
	return nil
}

func (a *app) printReports(reports []*report) error {
	var text string
	var failures []*errorJSON
	for _, r := range reports {
		prefix := clean(r.Name) + ": "
		r.Error = a.errorJSON(r.err)
		switch {
		case r.err != nil:
			r.outcome, failures = nil, append(failures, r.Error)
			a.sayf("%s: %s", r.Error.Kind, r.Error.Message)
		case r.Skipped != "":
			text += prefix + "skipped: " + clean(r.Skipped) + "\n"
		case a.dryRun:
			text += a.formatPreview(prefix, *r.outcome)
		default:
			text += prefix + r.done + "\n"
		}
	}
	if len(reports) == 0 {
		text = listed(0, "volume")
	}
	var err error
	if a.json {
		err = a.printJSON(reports)
	} else {
		err = a.print(text)
	}
	if err == nil && len(failures) > 0 {
		return failure(failures[0].Kind, "%d of %d volumes have failed", len(failures), len(reports))
	}
	return err
}
