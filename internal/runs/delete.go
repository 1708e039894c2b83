package runs

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/marsflow/marsflow/internal/fault"
	"github.com/marsflow/marsflow/internal/store"
)

// deletionKey is put before anything of a run is removed, and is removed last. It counts only once run.json is gone.
const deletionKey = "deleting.json"

// ErrPartlyDeleted means that a name has the remains of a run, which must go before the name is used again.
var ErrPartlyDeleted = errors.New("is partly deleted")

// deletion keeps the run's ID for a second try, which finds no run.json.
type deletion struct {
	ID string `json:"id"`
}

func partlyDeleted(name string) error {
	return fault.Inputf("the run %s %w; remove the rest with: marsflow delete %[1]s", name, ErrPartlyDeleted)
}

// explainMissing tells a run that is being deleted from one that is not there.
func (r *Run) explainMissing(ctx context.Context, notFound error) error {
	if deleting, err := store.Exists(ctx, r.Store, deletionKey); err != nil {
		return err
	} else if deleting {
		return partlyDeleted(r.Name)
	}
	return notFound
}

// checkNoRemains keeps a new run from adopting what an earlier one of its name left: after an interrupted
// deletion, or because a worker wrote something late. Only inputs are stored before a run's run.json.
func checkNoRemains(ctx context.Context, root store.Store, name string) error {
	if _, err := Open(ctx, root, name); !errors.Is(err, store.ErrNotFound) {
		return err
	}
	folder := Folder(root, name)
	below, err := folder.Folders(ctx, "")
	if err != nil {
		return err
	}
	harmless := func(kind string) bool { return kind == "inputs" || kind == "pools" } // whose keys have the run's ID
	for _, kind := range slices.DeleteFunc(below, harmless) {
		keys, err := folder.List(ctx, kind+"/")
		if err != nil {
			return err
		} else if len(keys) == 0 {
			continue
		}
		if created, err := store.Exists(ctx, folder, manifestKey); created || err != nil { // by another, meanwhile
			return err
		}
		return partlyDeleted(name)
	}
	return nil
}

// DeletedID returns the ID of a partly deleted run, or nothing if that is not known.
func DeletedID(ctx context.Context, root store.Store, name string) string {
	record, _ := store.ReadJSON[deletion](ctx, Folder(root, name), deletionKey)
	return record.ID
}

// Delete removes all that a store has under a run's name, and counts the objects. The run must not be running.
// However it is interrupted, the run is then either whole or ErrPartlyDeleted, and it may be called again.
func Delete(ctx context.Context, root store.FolderDeleter, name, id string) (objects int, err error) {
	folder := Folder(root, name)
	if _, err := store.CreateOrReadJSON(ctx, folder, deletionKey, deletion{ID: id}); err != nil {
		return 0, err
	}
	if whole, err := store.Exists(ctx, folder, manifestKey); err != nil {
		return 0, err
	} else if whole {
		objects++
	}
	if err := folder.Delete(ctx, manifestKey); err != nil {
		return 0, err
	}
	// An activity that was cancelled may still be saving its work, so this goes on until a pass finds nothing.
	for {
		deleted, err := deleteContent(ctx, root, name)
		objects += deleted
		if err != nil {
			return objects, err
		} else if deleted == 0 {
			return objects, folder.Delete(ctx, deletionKey)
		}
	}
}

// deleteContent removes all of a run's folder but deletionKey.
func deleteContent(ctx context.Context, root store.FolderDeleter, name string) (objects int, err error) {
	folder := Folder(root, name)
	below, err := folder.Folders(ctx, "")
	if err != nil {
		return 0, err
	}
	for _, kind := range below {
		deleted, err := root.DeleteFolder(ctx, fmt.Sprintf("runs/%s/%s/", name, kind))
		objects += deleted
		if err != nil {
			return objects, err
		}
	}
	keys, err := folder.List(ctx, "")
	if err != nil {
		return objects, err
	}
	for _, key := range slices.DeleteFunc(keys, func(key string) bool { return key == deletionKey }) {
		if err := folder.Delete(ctx, key); err != nil {
			return objects, err
		}
		objects++
	}
	return objects, nil
}
