package doctor

import (
	"context"
	"fmt"

	"github.com/lund-storage/lund/daemon/volume"
)

// Health is what lund says of one volume.
type Health struct {
	Name   string
	State  volume.State
	Health volume.Health
	Reason string
}

func (e *exam) volumes(ctx context.Context) string {
	volumes, err := e.Volumes(ctx)
	if err != nil {
		e.report(cannotLook, fmt.Errorf("lund did not list its volumes: %w", err))
	}
	healthy := 0
	for _, v := range volumes {
		needsPerson := v.Health == volume.HealthFailed || v.Health == volume.HealthFenced
		switch {
		case needsPerson, v.State == volume.Attached && v.Health == volume.Down:
			e.report(volumeFailed, volume.Quote(v.Name), v.Health, v.Reason)
		case v.Health == volume.Healthy:
			healthy++
		case v.State == volume.Attached:
			e.report(volumeDegraded, volume.Quote(v.Name), v.Health, v.Reason)
		case v.State != volume.Dormant:
			e.report(volumeDegraded, volume.Quote(v.Name), v.State, v.Reason)
		}
	}
	if len(volumes) == 0 {
		return "no running lund lists a volume"
	}
	return fmt.Sprintf("%d healthy, and %d dormant", healthy, len(volumes)-healthy)
}
