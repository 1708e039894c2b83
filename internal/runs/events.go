package runs

import (
	"context"
	"fmt"
	"time"

	"github.com/marsflow/marsflow/internal/store"
)

// State is what a run is doing.
type State string

// The states of a run. Every state but Running can be resumed from.
const (
	Created   State = "created"
	Running   State = "running"
	Completed State = "completed"
	Stopped   State = "stopped"
	Failed    State = "failed"
	// Interrupted is never stored. It is a run whose last event says running, and whose workflow is gone.
	Interrupted State = "interrupted"
)

// Event is a change of state.
type Event struct {
	Time   time.Time `json:"time"`
	State  State     `json:"state"`
	Reason string    `json:"reason,omitempty"`
}

func eventKey(number int) string { return fmt.Sprintf("events/%06d.json", number) }

// Record adds an event.
func (r *Run) Record(ctx context.Context, state State, reason string) error {
	_, err := appendJSON(ctx, r, eventKey, Event{time.Now().UTC(), state, reason})
	return err
}

// LastEvent returns the run's stored state.
func (r *Run) LastEvent(ctx context.Context) (Event, error) {
	number, err := r.last(ctx, 0, eventKey)
	if err != nil || number == 0 {
		return Event{Time: r.Manifest.Created, State: Created}, err
	}
	return store.ReadJSON[Event](ctx, r.Store, eventKey(number))
}
