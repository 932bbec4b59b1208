-- name: AddCharge :exec
INSERT INTO charges (amount) VALUES ($1);
