package main

import (
	"strings"

	"github.com/lund-storage/lund/dbus/client"
)

// outcome is what a call has changed, or in a dry run would change.
type outcome struct {
	Changed bool     `json:"changed"`
	Changes []string `json:"changes"`
}

// apply makes a call that changes something, unless this is a dry run. It first asks
// lund what that will change, but only if the answer is going to be shown.
func (a *app) apply(call func(*client.Client) error) (outcome, error) {
	result := outcome{Changes: []string{}}
	var previewErr error
	if a.json || a.dryRun {
		var changes []string
		changes, previewErr = a.lund.Preview(call)
		result.Changes, result.Changed = append(result.Changes, changes...), len(changes) > 0
	}
	if a.dryRun {
		return result, previewErr
	}
	// A call that succeeds where the preview has failed may have done anything.
	result.Changed = result.Changed || previewErr != nil
	return result, call(a.lund)
}

// applyAndReport is apply for a command that has no other result.
func (a *app) applyAndReport(call func(*client.Client) error) error {
	result, err := a.apply(call)
	switch {
	case err != nil:
		return err
	case a.json:
		return a.printJSON(result)
	case a.dryRun:
		return a.print(a.formatPreview("", result))
	}
	return nil
}

func (a *app) formatPreview(prefix string, result outcome) string {
	if !result.Changed {
		return prefix + "no change\n"
	}
	var b strings.Builder
	for _, change := range result.Changes {
		b.WriteString(prefix + "would change: " + clean(change) + "\n")
	}
	return b.String()
}
