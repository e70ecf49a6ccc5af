package store

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs-gpu/dibs/lease"
)

// sheetLife is a little more than the longest period that the page shows.
const sheetLife = 8 * 24 * time.Hour

func sheetKey(from time.Time, box lease.BoxID) string {
	return fmt.Sprintf("%s%012d-%s", sheetPrefix, max(from.Unix(), 0), box)
}

// PutSheet writes a box's sheet, and deletes the old ones of every box, which may have left the lab.
// No decision rests on a sheet, so any goroutine may call it.
func (s *Store) PutSheet(ctx context.Context, box lease.BoxID, sheet lease.Sheet) error {
	value, err := json.Marshal(sheet)
	if err != nil {
		return err
	}
	ctx, cancel := bound(ctx, s.etcd, longCall)
	defer cancel()
	trim := clientv3.OpDelete(sheetPrefix, clientv3.WithRange(sheetKey(sheet.From.Add(-sheetLife), "")))
	_, err = s.etcd.Txn(ctx).Then(trim, clientv3.OpPut(sheetKey(sheet.From, box), string(value))).Commit()
	return failed("write the cards' load", err)
}

// Sheets lists those that may reach past a time. It skips a damaged one. Any goroutine may call it.
func (s *Store) Sheets(ctx context.Context, since time.Time) (sheets []lease.Sheet, err error) {
	from := sheetKey(since.Add(-lease.SheetLength), "")
	err = s.scan(ctx, from, sheetPrefix, func(_ string, value []byte) {
		var sheet lease.Sheet
		if json.Unmarshal(value, &sheet) == nil {
			sheets = append(sheets, sheet)
		}
	})
	return sheets, err
}
