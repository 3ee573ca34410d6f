"""Two customers and three pending orders, for the support desk."""

from examples.retail.shop import Shop


def small_shop() -> Shop:
    address = dict.fromkeys(["address1", "address2", "city", "state", "country", "zip"], "-")
    card = {"source": "gift_card", "id": "gift_1", "balance": 0}
    rows = [("#W1", "c1", "Kettle", 40), ("#W2", "c1", "Lamp", 25), ("#W3", "c2", "Tent", 180)]
    orders = {
        order_id: {
            "order_id": order_id,
            "user_id": user_id,
            "address": address,
            "status": "pending",
            "items": [
                {"name": name, "product_id": name, "item_id": name, "price": price, "options": {}}
            ],
            "fulfillments": [],
            "payment_history": [
                {"transaction_type": "payment", "amount": price, "payment_method_id": "gift_1"}
            ],
        }
        for order_id, user_id, name, price in rows
    }
    users = {
        user_id: {
            "name": {"first_name": "Customer", "last_name": user_id},
            "address": address,
            "email": f"{user_id}@example.com",
            "payment_methods": {"gift_1": card},
            "orders": [row[0] for row in rows if row[1] == user_id],
        }
        for user_id in ("c1", "c2")
    }
    return Shop.model_validate({"users": users, "orders": orders, "products": {}})
