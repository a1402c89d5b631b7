package linux

import (
	"context"
	"time"

	"github.com/lund-storage/lund/daemon/units"
)

// ShuttingDown implements driver.Machine.
func (*Host) ShuttingDown(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	state, err := units.System().State(ctx)
	return err == nil && state == "stopping"
}
