package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lund-storage/lund/daemon/doctor"
	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/dbus/client"
)

// doctorTimeout is for a systemd or a resolver that hangs; a sound host takes a second or so.
const doctorTimeout = time.Minute

func (a *app) doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the host for problems",
		Long: `Check the kernel, the programs and daemons that lund needs, their versions and
settings, lund's unit and files, and each volume's portals and health. Every
finding says what to do. It changes nothing, and does not need lund to run.

The exit status is 4 if there is an error, 3 if there is a warning, or else 0.`,
		Example: `  lunctl doctor
  lunctl doctor --json | jq -r '.[] | select(.verdict == "error") | .code'`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, cancel := context.WithTimeout(cmd.Context(), doctorTimeout)
			defer cancel()
			machine := a.machine()
			machine.Volumes = a.healths
			findings := doctor.Examine(ctx, machine)
			rows := make([]diagnosisJSON, len(findings))
			for i, f := range findings {
				rows[i] = diagnosisJSON(f)
				a.status = max(a.status, verdictConcerns[f.Verdict].exitStatus())
			}
			if a.json {
				return a.printJSON(rows)
			}
			return a.print(a.formatDiagnosis(findings))
		},
	}
	return cmd
}

// healths lists no volumes if lund is stopped, which another check reports.
func (a *app) healths(ctx context.Context) (healths []doctor.Health, _ error) {
	volumes, err := a.readVolumes(ctx, nil, false)
	if client.KindOf(err) == client.Unavailable {
		return nil, nil
	}
	for _, v := range volumes {
		healths = append(healths, doctor.Health{Name: v.Name, State: volume.State(v.State), Health: volume.Health(v.Health), Reason: v.Reason})
	}
	return healths, err
}

var verdictConcerns = map[doctor.Verdict]concern{doctor.OK: fine, doctor.Warning: warning, doctor.Error: critical}

func (a *app) formatDiagnosis(findings []doctor.Finding) string {
	const verdictWidth, checkWidth = 8, 16
	indent := strings.Repeat(" ", verdictWidth+checkWidth)
	var b strings.Builder
	counts := map[doctor.Verdict]int{}
	for _, f := range findings {
		counts[f.Verdict]++
		verdict := a.paint(verdictConcerns[f.Verdict], fmt.Sprintf("%-*s", verdictWidth, f.Verdict))
		b.WriteString(wrapUnder(fmt.Sprintf("%s%-*s", verdict, checkWidth, f.Check), indent, f.Detail, a.width))
		if f.Advice != "" {
			b.WriteString(wrap(indent+"Do: ", f.Advice, a.width))
		}
	}
	fmt.Fprintf(&b, "\nErrors: %d. Warnings: %d.\n", counts[doctor.Error], counts[doctor.Warning])
	return b.String()
}
